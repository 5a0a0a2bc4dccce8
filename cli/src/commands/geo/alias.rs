//! `hubsim geo alias`.

use hubsim_emulator::{Admin, AliasInfo};

use crate::commands::Common;
use crate::failure::Failure;
use crate::output::{or_dash, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Pair the namespace with an empty secondary, under an alias
    Pair {
        /// The name that clients use
        alias: String,
        /// A namespace with no hubs; it is made if it does not exist
        #[arg(long, value_name = "NAMESPACE")]
        secondary: String,
    },
    /// List the aliases
    List,
    /// Point the alias at its secondary, which has the hubs and none of the events
    Failover(Named),
    /// End the pairing, and leave the alias where it points
    Break(Named),
    /// Delete the alias, and keep its namespaces
    Delete(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// Needed only if there are several
    alias: Option<String>,
}

impl Named {
    async fn or_the_only_one(self, admin: &Admin) -> Result<String, Failure> {
        let Some(alias) = self.alias else {
            return match &admin.aliases().await?[..] {
                [only] => Ok(only.name.clone()),
                [] => Err(Failure::refused("there is no alias; 'hubsim geo alias pair' makes one")),
                _ => Err(Failure::usage("there are several aliases, so name one")),
            };
        };
        Ok(alias)
    }
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let changed = match command {
        Command::Pair { alias, secondary } => admin.pair_alias(&alias, &secondary).await?,
        Command::Failover(named) => admin.fail_over_alias(&named.or_the_only_one(&admin).await?).await?,
        Command::Break(named) => admin.break_alias(&named.or_the_only_one(&admin).await?).await?,
        Command::List => return common.show(&admin.aliases().await?, |aliases| list(aliases)),
        Command::Delete(named) => {
            let alias = named.or_the_only_one(&admin).await?;
            admin.delete_alias(&alias).await?;
            return common.show_deleted("alias", &alias);
        }
    };
    common.show(&changed, |alias| list(std::slice::from_ref(alias)))
}

fn list(aliases: &[AliasInfo]) -> String {
    let rows = aliases.iter().map(|alias| {
        [
            alias.name.clone(),
            alias.primary.clone(),
            or_dash(alias.secondary.as_ref()),
            alias.connection_string.clone(),
        ]
    });
    table(["ALIAS", "PRIMARY", "SECONDARY", "CONNECTION STRING"], rows)
}
