//! Applications that are containers, through the `docker` command or the one in `HUBSIM_DOCKER`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

/// How a container reaches the machine that runs it.
pub(crate) const HOST: &str = "host.docker.internal";
/// Docker's own default. Many images ignore SIGTERM, and are then killed only after this.
const GRACE_SECONDS: &str = "10";
const QUESTION: Duration = Duration::from_secs(60);
const FETCH: Duration = Duration::from_secs(30 * 60);
/// In Compose's order.
const COMPOSE_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// A service of the compose file that Compose itself would find.
    Compose(String),
    Image(String),
}

pub(crate) struct Container {
    engine: OsString,
    /// What comes before an instance's own options, and after them.
    run: Vec<OsString>,
    target: String,
    /// What its file or its image would give it.
    pub environment: Vec<(String, String)>,
}

/// The commands for one instance.
pub(super) struct Commands {
    pub start: Vec<OsString>,
    pub stop: Vec<OsString>,
    pub kill: Vec<OsString>,
    pub remove: Vec<OsString>,
}

fn words<const N: usize>(words: [&str; N]) -> Vec<OsString> {
    words.map(Into::into).into()
}

async fn run(engine: &OsString, arguments: &[OsString], limit: Duration) -> Result<Vec<u8>, String> {
    let line =
        Vec::from_iter([engine].into_iter().chain(arguments).map(|word| word.to_string_lossy())).join(" ");
    let output = Command::new(engine).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let output =
        tokio::time::timeout(limit, output).await.map_err(|_| format!("`{line}` did not end in time"))?;
    let output = output.map_err(|why| {
        format!("`{}` could not be started: {why}; HUBSIM_DOCKER names another engine", engine.display())
    })?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(format!("`{line}` failed: {}", String::from_utf8_lossy(&output.stderr).trim())),
    }
}

async fn ask(engine: &OsString, arguments: &[OsString]) -> Result<Value, String> {
    let answer = run(engine, arguments, QUESTION).await?;
    serde_json::from_slice(&answer).map_err(|why| format!("`{}` did not print JSON: {why}", engine.display()))
}

/// The variables that are built into an image. If it is not here yet, `fetch` pulls or builds it, since one of them
/// may lead to production.
async fn built_in(
    engine: &OsString,
    image: &str,
    fetch: &[OsString],
) -> Result<BTreeMap<String, String>, String> {
    let inspect = words(["image", "inspect", image]);
    let found = match ask(engine, &inspect).await {
        Ok(found) => found,
        Err(_) => {
            run(engine, fetch, FETCH).await?;
            ask(engine, &inspect).await?
        }
    };
    let pairs = found[0]["Config"]["Env"].as_array().into_iter().flatten();
    Ok(pairs
        .filter_map(|pair| pair.as_str()?.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

/// One more file can be added only by naming them all.
fn compose_files() -> Result<Vec<PathBuf>, String> {
    if let Some(named) = std::env::var_os("COMPOSE_FILE").filter(|named| !named.is_empty()) {
        return Ok(std::env::split_paths(&named).collect());
    }
    let here = std::env::current_dir().map_err(|why| why.to_string())?;
    let mut candidates =
        here.ancestors().flat_map(|directory| COMPOSE_FILES.map(|name| directory.join(name)));
    let file = candidates
        .find(|file| file.is_file())
        .ok_or("there is no compose.yaml here or above; COMPOSE_FILE names another")?;
    let overriding = ["override.yml", "override.yaml"]
        .map(|ending| file.with_extension(ending))
        .into_iter()
        .find(|it| it.is_file());
    Ok([file].into_iter().chain(overriding).collect())
}

impl Container {
    /// It may write a file into `directory`, which must last as long as it does.
    pub async fn describe(source: &Source, directory: &Path) -> Result<Self, String> {
        let engine = std::env::var_os("HUBSIM_DOCKER")
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| "docker".into());
        let route = format!("{HOST}:host-gateway");
        let (Source::Compose(target) | Source::Image(target)) = source;
        if target.starts_with('-') || target.is_empty() {
            return Err(format!("{target:?} is not the name of a service or an image"));
        }
        let (run, environment) = match source {
            Source::Image(image) => {
                let environment = built_in(&engine, image, &words(["pull", image])).await?;
                (words(["run", "--rm", "-t", "--add-host", &route]), environment)
            }
            Source::Compose(service) => {
                let mut compose = words(["compose"]);
                compose.extend(compose_files()?.into_iter().flat_map(|file| ["-f".into(), file.into()]));
                let config =
                    ask(&engine, &[compose.clone(), words(["config", "--format", "json"])].concat()).await?;
                let Some(found) = config["services"].get(service) else {
                    let known = Vec::from_iter(
                        config["services"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()),
                    );
                    return Err(crate::toml_file::unknown("service", service, &known));
                };
                // This is what Compose calls an image that it builds.
                let built = format!("{}-{service}", config["name"].as_str().unwrap_or_default());
                let fetch = words([if found["build"].is_null() { "pull" } else { "build" }, service]);
                let image = found["image"].as_str().unwrap_or(&built);
                let mut environment = built_in(&engine, image, &[compose.clone(), fetch].concat()).await?;
                let own = found["environment"].as_object().into_iter().flatten();
                environment
                    .extend(own.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))));
                // JSON is YAML.
                let extra =
                    tempfile::Builder::new().suffix(".yaml").disable_cleanup(true).tempfile_in(directory);
                let extra = extra.map_err(|why| why.to_string())?;
                let routed = json!({ "services": { service: { "extra_hosts": [route] } } });
                std::fs::write(&extra, routed.to_string()).map_err(|why| why.to_string())?;
                compose.extend(["-f".into(), extra.path().into()]);
                compose.extend(words(["run", "--rm", "--no-deps", "-T"]));
                (compose, environment)
            }
        };
        Ok(Self { engine, run, target: target.clone(), environment: environment.into_iter().collect() })
    }

    /// The values of `variables` come from the engine's own surroundings, so that no key is in a command line.
    pub(super) fn commands<'a>(
        &self,
        variables: impl Iterator<Item = &'a str>,
        mounts: &[PathBuf],
    ) -> Commands {
        let name = format!("hubsim-{:016x}", rand::random::<u64>());
        let mut start = [self.run.clone(), words(["--name", &name, "--label", "hubsim=drill"])].concat();
        start.extend(variables.flat_map(|variable| words(["-e", variable])));
        start.extend(mounts.iter().flat_map(|path| words(["-v", &format!("{0}:{0}", path.display())])));
        start.push(self.target.clone().into());
        let command = |arguments| [vec![self.engine.clone()], arguments].concat();
        Commands {
            start: command(start),
            stop: command(words(["stop", "-t", GRACE_SECONDS, &name])),
            kill: command(words(["kill", &name])),
            remove: command(words(["rm", "-f", &name])),
        }
    }
}
