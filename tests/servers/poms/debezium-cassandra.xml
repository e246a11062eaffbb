<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakefeed.tests</groupId>
  <artifactId>debezium-cassandra</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <!-- Kafka's JSON converter needs a later Jackson than Cassandra brings. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>com.fasterxml.jackson</groupId>
        <artifactId>jackson-bom</artifactId>
        <version>2.19.0</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-cassandra-5</artifactId>
      <version>3.4.1.Final</version>
      <!-- Maven Central lacks the Avro converter, which the tests do not use. -->
      <exclusions>
        <exclusion>
          <groupId>io.confluent</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
