use ramet::apis::{commands_api::*, configuration::Configuration, files_api::*, sandboxes_api::*, Error, ResponseContent};
use ramet::models::{Command, CreateSandbox};
use std::env;

fn line(text: &str) -> Command {
    Command { command: Some(text.into()), ..Default::default() }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let api = &Configuration { base_path: env::var("RAMET_URL")?, bearer_access_token: Some(env::var("RAMET_API_KEY")?), ..Default::default() };

    let size = CreateSandbox { memory_mib: Some(512), ..Default::default() };
    let sandbox = create_sandbox(api, None, Some(size)).await?;
    println!("created: {} MiB", sandbox.memory_mib);

    write_file(api, &sandbox.id, "note.txt", None, None, None, Some("note.txt".into())).await?;
    let result = exec(api, &sandbox.id, line("tr a-z A-Z <note.txt | tee loud.txt; exit 3"), None).await?;
    println!("ran: {}, exit code {}", result.stdout, result.exit_code);

    let fork = &fork_sandbox(api, &sandbox.id, None, None).await?.sandboxes[0];
    delete_sandbox(api, &sandbox.id).await?;
    println!("forked: {}", read_file(api, &fork.id, "loud.txt", None, None).await?.text().await?);

    print!("{}", exec_stream(api, &fork.id, line("echo hi"), None, None).await?.text().await?);

    delete_sandbox(api, &fork.id).await?;
    if let Err(Error::ResponseError(ResponseContent { status, entity: Some(GetSandboxError::DefaultResponse(error)), .. })) = get_sandbox(api, &fork.id).await {
        println!("deleted: {} {}", status.as_u16(), error.code);
    }
    Ok(())
}
