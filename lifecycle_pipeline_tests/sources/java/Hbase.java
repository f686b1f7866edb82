import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.LocalHBaseCluster;
import org.apache.hadoop.hbase.rest.RESTServer;
import org.apache.hadoop.hbase.zookeeper.MiniZooKeeperCluster;

/** ZooKeeper, a master, a region server and the REST gateway on loopback. The argument is the gateway's port. */
public class Hbase {
    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Configuration settings = HBaseConfiguration.create();
        settings.set("hbase.tmp.dir", new File("data").getAbsolutePath());
        settings.set("hbase.unsafe.stream.capability.enforce", "false");
        settings.set("hbase.wal.provider", "filesystem");
        settings.set("hbase.master.wait.on.regionservers.maxtostart", "1");
        settings.set("hbase.rest.port", arguments[0]);
        for (String part : new String[] {"master.port", "regionserver.port"}) {
            settings.set("hbase." + part, "0");
        }
        for (String part : new String[] {"master", "regionserver", "rest"}) {
            settings.set("hbase." + part + ".info.port", "-1");
        }
        for (String part : new String[] {
            "zookeeper.quorum", "master.hostname", "master.ipc.address", "unsafe.regionserver.hostname",
            "regionserver.ipc.address", "rest.host"
        }) {
            settings.set("hbase." + part, "127.0.0.1");
        }
        int port = new MiniZooKeeperCluster(settings).startup(new File("zookeeper").getAbsoluteFile());
        settings.setInt("hbase.zookeeper.property.clientPort", port);
        LocalHBaseCluster cluster = new LocalHBaseCluster(settings, 1, 1);
        cluster.startup();
        while (cluster.getActiveMaster() == null || !cluster.getActiveMaster().isInitialized()) {
            Thread.sleep(100);
        }
        new RESTServer(settings).run();
        Thread.currentThread().join();
    }
}
