import java.io.File
import ramet.apis.*
import ramet.infrastructure.*
import ramet.models.*

fun main() {
    val url = System.getenv("RAMET_URL")
    ApiClient.accessToken = System.getenv("RAMET_API_KEY")
    val sandboxes = SandboxesApi(url)
    val commands = CommandsApi(url)
    val files = FilesApi(url)

    val sandbox = sandboxes.createSandbox(createSandbox = CreateSandbox(memoryMib = 512))
    println("created: ${sandbox.memoryMib} MiB")

    files.writeFile(sandbox.id, "note.txt", body = File("note.txt"))
    val result = commands.exec(sandbox.id, Command(command = "tr a-z A-Z <note.txt | tee loud.txt; exit 3"))
    println("ran: ${result.stdout}, exit code ${result.exitCode}")

    val fork = sandboxes.forkSandbox(sandbox.id).sandboxes.single()
    sandboxes.deleteSandbox(sandbox.id)
    println("forked: ${files.readFile(fork.id, "loud.txt").readText()}")

    print(commands.execStream(fork.id, Command(command = "echo hi")).readText())

    sandboxes.deleteSandbox(fork.id)
    try {
        sandboxes.getSandbox(fork.id)
    } catch (refusal: ClientException) {
        val error = Serializer.moshi.adapter(ErrorBody::class.java).fromJson((refusal.response as ClientError<*>).body as String)
        println("deleted: ${refusal.statusCode} ${error?.code}")
    }
}
