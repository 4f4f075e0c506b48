import java.io.FileReader;
import java.util.List;
import java.util.Properties;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.DescribeClusterOptions;
import org.apache.kafka.clients.admin.DescribeConsumerGroupsOptions;
import org.apache.kafka.clients.admin.DescribeTopicsOptions;

/** Prints the authorized operations on the cluster, and on a topic and a group of one name. */
public final class Operations {
    private Operations() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        try (FileReader file = new FileReader("settings")) {
            settings.load(file);
        }
        settings.put("bootstrap.servers", args[0]);
        String name = args[1];
        try (Admin admin = Admin.create(settings)) {
            var cluster = admin.describeCluster(new DescribeClusterOptions().includeAuthorizedOperations(true));
            System.out.println(new TreeSet<>(cluster.authorizedOperations().get()));
            var topics = admin.describeTopics(
                    List.of(name), new DescribeTopicsOptions().includeAuthorizedOperations(true));
            System.out.println(new TreeSet<>(topics.allTopicNames().get().get(name).authorizedOperations()));
            var groups = admin.describeConsumerGroups(
                    List.of(name), new DescribeConsumerGroupsOptions().includeAuthorizedOperations(true));
            System.out.println(new TreeSet<>(groups.all().get().get(name).authorizedOperations()));
        }
    }
}
