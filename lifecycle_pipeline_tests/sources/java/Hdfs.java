import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** A name node and a data node on loopback. The argument is the port of WebHDFS. */
public class Hdfs {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        settings.set("dfs.namenode.fs-limits.min-block-size", "512");
        MiniDFSCluster cluster = new MiniDFSCluster.Builder(settings, new File("data").getAbsoluteFile())
            .nameNodeHttpPort(Integer.parseInt(arguments[0]))
            .build();
        cluster.getFileSystem().setPermission(new Path("/"), new FsPermission((short) 0777));
        cluster.getFileSystem().mkdirs(new Path("/ready"));
        Thread.currentThread().join();
    }
}
