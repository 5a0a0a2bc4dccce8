// Finding the binary, and running it.

const { spawn, spawnSync } = require("node:child_process");
const { existsSync, readFileSync, readdirSync } = require("node:fs");
const { join } = require("node:path");

const ROOT = join(__dirname, "..");
const LOG_CHARACTERS = 200_000;

/** hubsim could not be started, or refused something. */
class HubsimError extends Error {
  name = "HubsimError";

  /**
   * @param {string} message
   * @param {string} [code] The admin API's, if any.
   */
  constructor(message, code) {
    super(message.trim());
    this.code = code;
  }
}

/** @type {Set<string>} */
const checked = new Set();

function inside() {
  const [all, platform] = [join(ROOT, "bin"), `${process.platform}-${process.arch}`];
  const path = join(all, platform, process.platform === "win32" ? "hubsim.exe" : "hubsim");
  if (existsSync(path)) return path;
  const has = existsSync(all) ? readdirSync(all).join(", ") : "none";
  throw new HubsimError(`this package has no hubsim for ${platform} (it has: ${has}). Build one, and set HUBSIM_BIN.`);
}

/** The path of the binary: `HUBSIM_BIN`, or else the one inside this package. */
function binary() {
  const path = process.env.HUBSIM_BIN || inside();
  if (checked.has(path)) return path;
  const { error, stdout, stderr } = spawnSync(path, ["--version"], { encoding: "utf8", timeout: 60_000 });
  if (error) throw new HubsimError(`${path} cannot be run under ${process.platform}-${process.arch}: ${error.message}`);
  const { version } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  const found = (stdout + stderr).trim();
  if (found !== `hubsim ${version}`) throw new HubsimError(`this package needs hubsim ${version}, and ${path} says: ${found}`);
  checked.add(path);
  return path;
}

/** The binary, running. It ends with this process, even if that is killed. */
class Process {
  output = "";
  log = "";
  #child;

  /**
   * @param {string[]} words
   * @param {Record<string, string | undefined>} [variables] To set or, if undefined, to remove.
   */
  constructor(words, variables = {}) {
    const child = spawn(binary(), ["--json", "--stop-on-eof", ...words], { env: { ...process.env, ...variables } });
    this.#child = child;
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text) => (this.log = (this.log + text).slice(-LOG_CHARACTERS)));
    child.on("error", (error) => (this.log += error.message));
    /** @type {Promise<number | null>} Its exit status. */
    this.ended = new Promise((resolve) => child.on("close", resolve));
    /** @type {Promise<boolean>} Whether a whole line comes before it ends. */
    this.firstLine = new Promise((resolve) => {
      child.on("close", () => resolve(false));
      child.stdout.setEncoding("utf8").on("data", (text) => {
        this.output += text;
        if (text.includes("\n")) resolve(true);
      });
    });
  }

  /** @param {"ref" | "unref"} how Whether it keeps this process alive. */
  hold(how) {
    const { stdin, stdout, stderr } = this.#child;
    for (const part of /** @type {any[]} */ ([this.#child, stdin, stdout, stderr])) part[how]();
  }

  /** Closes its input, which asks it to end. */
  end() {
    this.hold("ref");
    this.#child.stdin.end();
    return this.ended;
  }

  kill() {
    this.#child.kill("SIGKILL");
    return this.end();
  }
}

module.exports = { HubsimError, Process, binary };
