//! `hubsim key`.

use hubsim_emulator::KeyInfo;

use super::Common;
use super::token::parse_key;
use crate::failure::Failure;
use crate::output::{table, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys, without their secrets
    List,
    /// Add a key, or replace one that was added; links on the old one end
    Add {
        /// The rights are send, listen and manage
        #[arg(env = "HUBSIM_NEW_KEY", hide_env_values = true, value_name = "NAME=KEY[:RIGHT,...]")]
        key: String,
    },
    /// Remove a key that was added; links on it end
    Remove { name: String },
}

pub async fn run(command: Command, common: &Common) -> Result<(), Failure> {
    let admin = common.admin()?;
    let keys = match command {
        Command::List => admin.keys().await?,
        Command::Add { key } => admin.add_key(&parse_key("the key", &key)?).await?,
        Command::Remove { name } => admin.remove_key(&name).await?,
    };
    let row = |key: &KeyInfo| {
        let rights = Vec::from_iter(key.rights.iter().map(word)).join(",");
        [key.name.clone(), rights, if key.added { "added" } else { "start-up" }.into()]
    };
    common.show(&keys, |keys| table(["KEY", "RIGHTS", "FROM"], keys.iter().map(row)))
}
