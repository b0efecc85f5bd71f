require 'ramet'
require 'uri'

url = URI(ENV.fetch('RAMET_URL'))
Ramet.configure do |config|
  config.scheme = url.scheme
  config.host = "#{url.host}:#{url.port}"
  config.base_path = url.path
  config.access_token = ENV.fetch('RAMET_API_KEY')
  config.logger = Logger.new($stderr, level: :warn) # It would tell of each download.
end
sandboxes = Ramet::SandboxesApi.new
commands = Ramet::CommandsApi.new
files = Ramet::FilesApi.new

sandbox = sandboxes.create_sandbox(create_sandbox: Ramet::CreateSandbox.new(memory_mib: 512))
puts "created: #{sandbox.memory_mib} MiB"

files.write_file(sandbox.id, 'note.txt', body: File.binread('note.txt'))
result = commands.exec(sandbox.id, Ramet::Command.new(command: 'tr a-z A-Z <note.txt | tee loud.txt; exit 3'))
puts "ran: #{result.stdout}, exit code #{result.exit_code}"

fork = sandboxes.fork_sandbox(sandbox.id).sandboxes.first
sandboxes.delete_sandbox(sandbox.id)
puts "forked: #{files.read_file(fork.id, 'loud.txt').open.read}"

puts commands.exec_stream(fork.id, Ramet::Command.new(command: 'echo hi')).open.read

sandboxes.delete_sandbox(fork.id)
begin
  sandboxes.get_sandbox(fork.id)
rescue Ramet::ApiError => e
  puts "deleted: #{e.code} #{Ramet::ErrorBody.build_from_hash(JSON.parse(e.response_body)).code}"
end
