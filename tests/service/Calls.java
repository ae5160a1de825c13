import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Makes a call for each input line "METHOD PATH BODY", with Java's default client. */
class Calls {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var call = line.split(" ", 3);
            var request = HttpRequest.newBuilder(URI.create(arguments[0] + call[1]))
                .method(call[0], HttpRequest.BodyPublishers.ofString(call[2]))
                .build();
            var client = HttpClient.newHttpClient();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
