//! `hubsim group`.

use super::Common;
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a consumer group
    Create { hub: String, name: String },
    /// List a hub's consumer groups
    List { hub: String },
    /// Delete a consumer group, and detach its readers
    Delete { hub: String, name: String },
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    match command {
        Command::Create { hub, name } => common.show(&admin.create_group(&hub, &name).await?, |hub| {
            format!("Made the consumer group '{name}' of '{}'.", hub.name)
        }),
        Command::List { hub } => common.show(&admin.hub(&hub).await?.groups, |groups| groups.join("\n")),
        Command::Delete { hub, name } => {
            admin.delete_group(&hub, &name).await?;
            common.show_deleted("consumer group", &name)
        }
    }
}
