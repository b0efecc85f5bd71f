import java.io.File;
import java.nio.file.Files;
import ramet.ApiClient;
import ramet.ApiException;
import ramet.api.*;
import ramet.model.*;

public class Example {
    public static void main(String[] args) throws Exception {
        var client = new ApiClient().setBasePath(System.getenv("RAMET_URL"));
        client.setBearerToken(System.getenv("RAMET_API_KEY"));
        var sandboxes = new SandboxesApi(client);
        var commands = new CommandsApi(client);
        var files = new FilesApi(client);

        Sandbox sandbox = sandboxes.createSandbox(null, new CreateSandbox().memoryMib(512L));
        System.out.println("created: " + sandbox.getMemoryMib() + " MiB");

        files.writeFile(sandbox.getId(), "note.txt", null, null, null, new File("note.txt"));
        ExecResult result = commands.exec(sandbox.getId(), new Command().command("tr a-z A-Z <note.txt | tee loud.txt; exit 3"), null);
        System.out.println("ran: " + result.getStdout() + ", exit code " + result.getExitCode());

        Sandbox fork = sandboxes.forkSandbox(sandbox.getId(), null, null).getSandboxes().get(0);
        sandboxes.deleteSandbox(sandbox.getId());
        System.out.println("forked: " + Files.readString(files.readFile(fork.getId(), "loud.txt", null, null).toPath()));

        File events = commands.execStream(fork.getId(), new Command().command("echo hi"), null, null);
        System.out.print(Files.readString(events.toPath()));

        sandboxes.deleteSandbox(fork.getId());
        try {
            sandboxes.getSandbox(fork.getId());
        } catch (ApiException refusal) {
            ErrorBody error = ErrorBody.fromJson(refusal.getResponseBody());
            System.out.println("deleted: " + refusal.getCode() + " " + error.getCode());
        }
    }
}
