//! `cargo run --example device-fleet [http://127.0.0.1:7070]`. See the README beside this file.

mod fleet;
mod job;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "http://127.0.0.1:7070".to_owned());
    println!("{}", job::run(&url).await?);
    Ok(())
}
