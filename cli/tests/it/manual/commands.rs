//! Runs a page's `hubsim` lines, and loads its example files.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::page::{Block, Page, Placed};
use crate::process::{Serving, hubsim, run};

type Checked = Result<(), String>;

const USUAL_EMULATOR: [&str; 4] = ["--hub", "eh1:2:cg1", "--hub", "orders:4:billing"];
/// The reader's own files, which examples take for granted.
const FILES: [(&str, &str); 2] = [
    ("Config.json", r#"{"UserConfig": {"NamespaceConfig": [{"Entities": [{"Name": "orders"}]}]}}"#),
    ("orders.json", r#"[{"total": 12}]"#),
];

/// It names every flag of every command.
static COMPLETIONS: LazyLock<String> = LazyLock::new(|| run(hubsim().args(["completions", "bash"])).out);

pub fn check(page: &Page) -> Vec<Placed> {
    let directory = TempDir::new().unwrap();
    FILES.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
    let reader = || Reader { directory: directory.path(), emulator: None };
    let blocks = page.blocks.iter().map(|block| (block.line, reader().follow(block)));
    let spans = page.spans.iter().map(|(line, span)| (*line, check_mention(span)));
    let terms = page.terms.iter().map(|(line, term)| (*line, check_flag(term)));
    blocks.chain(spans).chain(terms).filter_map(|(line, checked)| Some((line, checked.err()?))).collect()
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(complaint()) }
}

/// The arguments of the `hubsim` that a line runs, if it runs one.
fn arguments(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line)?;
    let leads = |word: &str| ["|", "&&", "do", "run:", "until"].contains(&word);
    let start = (0..words.len()).find(|&at| words[at] == "hubsim" && (at == 0 || leads(&words[at - 1])))?;
    let is_operator = |word: &str| ["|", "||", "&", "&&", ">", ">>", "<", "2>"].contains(&word);
    Some(words[start + 1..].iter().take_while(|word| !is_operator(word)).cloned().collect())
}

/// What the binary says against these arguments. It is given a log level that it refuses, which it does once they
/// have all parsed, and before it acts on any.
fn objection(arguments: &[String]) -> Option<String> {
    let mut arguments = arguments.to_vec();
    if let Some(at) = arguments.iter().position(|word| word == "--log") {
        arguments.drain(at..arguments.len().min(at + 2));
    }
    let ran = run(hubsim().args(["--log", "never"]).args(arguments));
    (ran.status != 0 && !ran.err.contains("is not a log level")).then_some(ran.err)
}

/// Running text may leave arguments out, or put a placeholder for one.
fn check_mention(span: &str) -> Checked {
    let Some(mut arguments) = arguments(span) else { return Ok(()) };
    arguments.retain(|word| word != "…");
    let Some(said) = objection(&arguments) else { return Ok(()) };
    let value = said.strip_prefix("error: invalid value '").and_then(|rest| rest.split('\'').next());
    let is_excused = !said.starts_with("error:")
        || ["required arguments", "a value is required", "requires a subcommand"]
            .iter()
            .any(|gap| said.contains(gap))
        || value.is_some_and(|value| value.starts_with(|c: char| c.is_ascii_uppercase()));
    require(is_excused, || format!("`{span}`: {said}"))
}

fn check_flag(term: &str) -> Checked {
    let Some(flag) = term.split([' ', '=']).next().filter(|word| word.starts_with("--")) else {
        return Ok(());
    };
    require(COMPLETIONS.split([' ', '"']).any(|known| known == flag), || format!("no command has {flag}"))
}

/// Someone who types what one block shows.
struct Reader<'a> {
    directory: &'a Path,
    emulator: Option<Serving>,
}

impl Reader<'_> {
    fn follow(&mut self, block: &Block) -> Checked {
        let (mut runs, mut status) = (matches!(&*block.language, "sh" | "console"), 0);
        match block.mark.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["parse"] => runs = false,
            ["exit", code] => status = code.parse().unwrap(),
            ["serve", ref flags @ ..] => self.serve(flags),
            ["file", name] => self.write(name, &block.text),
            _ => return Err(format!("there is no mark `{}`", block.mark)),
        }
        self.load(block)?;
        let text = block.text.replace("\\\n", " ");
        // In a transcript, what a command prints follows it.
        let pieces: Vec<_> = match &*block.language {
            "console" => text.strip_prefix("$ ").unwrap_or(&text).split("\n$ ").collect(),
            _ => text.lines().collect(),
        };
        for piece in pieces {
            let (line, shown) = piece.split_once('\n').unwrap_or((piece, ""));
            let Some(arguments) = arguments(line) else { continue };
            objection(&arguments).map_or(Ok(()), |said| Err(format!("`{line}`: {said}")))?;
            if runs {
                self.enter(line, &arguments, status, shown)?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, line: &str, arguments: &[String], status: i32, shown: &str) -> Checked {
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let has = |flag| arguments.contains(&flag);
        let line = match arguments[..] {
            // The reader's application is not here.
            ["drill", ..]
                if ["--", "--app", "--application", "--producer", "--compose", "--image"]
                    .into_iter()
                    .any(has) =>
            {
                return Ok(());
            }
            // A load takes too long, and this checks all of its settings.
            ["profile", "run", ..] if !has("--dry-run") => {
                line.replace("profile run", "profile run --dry-run")
            }
            ["drill" | "profile" | "token" | "completions", ..] => line.into(),
            _ if arguments.first().is_none_or(|word| *word == "serve" || word.starts_with("--")) => {
                self.serve(&arguments);
                return Ok(());
            }
            _ => {
                if self.emulator.is_none() {
                    self.serve(&USUAL_EMULATOR);
                }
                if has("--no-follow") {
                    line.into()
                } else {
                    line.replace("hubsim tail", "hubsim tail --no-follow")
                }
            }
        };
        let printed = self.shell(&line, status)?;
        let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        shown.split('…').try_for_each(|part| {
            require(spaced(&printed).contains(&spaced(part)), || {
                format!("`{line}` printed\n{printed}\nand not\n{part}")
            })
        })
    }

    /// A whole drill is run, a whole profile is planned, and a whole Config.json is served.
    fn load(&mut self, block: &Block) -> Checked {
        let has_line = |start| block.text.lines().any(|line| line.starts_with(start));
        let command = match &*block.language {
            "toml" if has_line("steps") => "hubsim drill run example.toml",
            "toml" if has_line("[hubs") => "hubsim profile run example.toml --dry-run",
            "json" | "jsonc" if block.text.contains("\"UserConfig\"") => {
                self.write("example.json", &on_free_ports(&block.text));
                self.serve(&["--config", "example.json"]);
                let log = self.emulator.iter().map(Serving::log).collect::<String>();
                return require(!log.contains("warning"), || log);
            }
            _ => return Ok(()),
        };
        self.write("example.toml", &block.text);
        self.shell(command, 0).map(drop)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.directory.join(name), text).unwrap();
    }

    fn serve(&mut self, flags: &[&str]) {
        let mut flags = flags.to_vec();
        // These are the test's to choose.
        while let Some(at) = flags.iter().position(|flag| ["--ports", "--ready-file"].contains(flag)) {
            flags.drain(at..at + 2);
        }
        self.emulator = None;
        self.emulator = Some(Serving::by(hubsim().args(flags).current_dir(self.directory)));
    }

    /// With none of the variables of whoever runs the tests, which could name a real namespace.
    fn shell(&self, line: &str, status: i32) -> Result<String, String> {
        let script = format!("hubsim() {{ \"$0\" \"$@\"; }}\n{line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_hubsim")]).current_dir(self.directory).env_clear();
        shell.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"));
        shell.envs(self.emulator.iter().map(|emulator| ("HUBSIM_ADMIN", emulator.admin_url())));
        let ran = run(&mut shell);
        require(ran.status == status, || {
            format!("`{line}` exited with {}: {}{}", ran.status, ran.out, ran.err)
        })?;
        Ok(ran.out)
    }
}

/// `--ports auto` leaves a namespace's own port alone.
fn on_free_ports(config: &str) -> String {
    let mut parts = config.split("\"Port\": ");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, rest| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        format!("{text}\"Port\": {port}{}", rest.trim_start_matches(|c: char| c.is_ascii_digit()))
    })
}
