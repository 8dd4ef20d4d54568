import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Takes pairs of a method and a URL. Prints each response's version, status and length. */
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        for (int at = 0; at < arguments.length; at += 2) {
            HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(arguments[at + 1]));
            if (arguments[at].equals("POST")) {
                request.POST(HttpRequest.BodyPublishers.noBody());
            }
            var response = client.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
            System.out.println(response.version() + " " + response.statusCode() + " " + response.body().length);
        }
    }
}
