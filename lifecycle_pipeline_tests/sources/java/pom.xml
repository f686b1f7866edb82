<!-- The servers that the integration tests start. Their libraries clash, so each has a profile of its own. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lifecycle-pipeline</groupId>
  <artifactId>test-servers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <kafka.version>4.1.1</kafka.version>
    <cassandra.version>5.0.9</cassandra.version>
    <hadoop.version>3.4.2</hadoop.version>
    <hbase.version>2.6.1</hbase.version>
  </properties>

  <profiles>
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>${kafka.version}</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>cassandra</id>
      <dependencies>
        <dependency><groupId>org.apache.cassandra</groupId><artifactId>cassandra-all</artifactId><version>${cassandra.version}</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>hdfs</id>
      <dependencies>
        <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-api</artifactId><version>${hadoop.version}</version></dependency>
        <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-runtime</artifactId><version>${hadoop.version}</version></dependency>
        <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-minicluster</artifactId><version>${hadoop.version}</version></dependency>
        <dependency><groupId>javax.xml.bind</groupId><artifactId>jaxb-api</artifactId><version>2.3.1</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>hbase</id>
      <dependencies>
        <!-- First, as Hadoop brings an older one. -->
        <dependency><groupId>javax.servlet</groupId><artifactId>javax.servlet-api</artifactId><version>3.1.0</version></dependency>
        <dependency><groupId>org.apache.hbase</groupId><artifactId>hbase-rest</artifactId><version>${hbase.version}</version></dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
