import io.debezium.config.Configuration;
import io.debezium.connector.cassandra.CassandraConnectorConfig;
import io.debezium.connector.cassandra.CassandraConnectorTask;
import io.debezium.connector.cassandra.CassandraConnectorTaskTemplate;
import io.debezium.connector.cassandra.ComponentFactory;
import io.debezium.connector.cassandra.ComponentFactoryStandalone;
import java.io.File;

/** Runs Debezium's connector without its status page, which would listen on every interface. */
public class CassandraConnector {
    public static void main(String[] arguments) throws Exception {
        var settings = Configuration.load(new File(arguments[0])).edit().with("http.port", -1).build();
        var init = CassandraConnectorTask.class.getDeclaredMethod(
                "init", CassandraConnectorConfig.class, ComponentFactory.class);
        init.setAccessible(true);
        var task = init.invoke(null, new CassandraConnectorConfig(settings), new ComponentFactoryStandalone());
        try {
            ((CassandraConnectorTaskTemplate) task).start();
        } catch (IllegalArgumentException error) {
            // The page is the last thing to start, and the threads that read the log are running by then.
            if (!error.getMessage().contains("port out of range")) {
                throw error;
            }
        }
        System.out.println("The connector is running.");
        Thread.currentThread().join();
    }
}
