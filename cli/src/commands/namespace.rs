//! `hubsim namespace`.

use super::Common;
use crate::failure::Failure;
use crate::output::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a namespace with no hubs, and print its connection string
    Create { name: String },
    /// List the namespaces
    List,
    /// Delete a namespace and all that is in it
    Delete { name: String },
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    match command {
        Command::Create { name } => {
            common.show(&admin.create_namespace(&name).await?, |made| made.connection_string.clone())
        }
        Command::List => common.show(&admin.namespaces().await?, |namespaces| {
            let rows = namespaces.iter().map(|namespace| {
                let name = format!("{}{}", namespace.name, if namespace.default { " (default)" } else { "" });
                [name, namespace.hubs.len().to_string(), namespace.connection_string.clone()]
            });
            table(["NAMESPACE", "HUBS", "CONNECTION STRING"], rows)
        }),
        Command::Delete { name } => {
            admin.delete_namespace(&name).await?;
            common.show_deleted("namespace", &name)
        }
    }
}
