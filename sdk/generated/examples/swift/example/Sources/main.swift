import Foundation
import Ramet

let environment = ProcessInfo.processInfo.environment
RametAPIConfiguration.shared.basePath = environment["RAMET_URL"]!
RametAPIConfiguration.shared.customHeaders["Authorization"] = "Bearer \(environment["RAMET_API_KEY"]!)"

let sandbox = try await SandboxesAPI.createSandbox(createSandbox: CreateSandbox(memoryMib: 512))
print("created: \(sandbox.memoryMib) MiB")

_ = try await FilesAPI.writeFile(id: sandbox.id, path: "note.txt", body: Data(contentsOf: URL(fileURLWithPath: "note.txt")))
let result = try await CommandsAPI.exec(id: sandbox.id, command: Command(command: "tr a-z A-Z <note.txt | tee loud.txt; exit 3"))
print("ran: \(result.stdout), exit code \(result.exitCode)")

let fork = try await SandboxesAPI.forkSandbox(id: sandbox.id).sandboxes[0]
try await SandboxesAPI.deleteSandbox(id: sandbox.id)
print("forked:", String(decoding: try await FilesAPI.readFile(id: fork.id, path: "loud.txt"), as: UTF8.self))

print(String(decoding: try await CommandsAPI.execStream(id: fork.id, command: Command(command: "echo hi")), as: UTF8.self), terminator: "")

try await SandboxesAPI.deleteSandbox(id: fork.id)
do {
    _ = try await SandboxesAPI.getSandbox(id: fork.id)
} catch ErrorResponse.error(let status, let body, _, _) {
    print("deleted:", status, try JSONDecoder().decode(ErrorBody.self, from: body!).code)
}
