// Drills.

const { AssertionError } = require("node:assert");
const { HubsimError, Process } = require("./binary.js");

/** What a drill found. */
class DrillReport {
  /**
   * @param {Record<string, any>} json
   * @param {string} text
   */
  constructor(json, text) {
    /** @type {boolean} */
    this.passed = json.passed;
    /** @type {"pass" | "fail" | "inconclusive"} */
    this.verdict = json.verdict;
    /** Its whole JSON report, with counts such as `skipped`. */
    this.json = json;
    /** Its progress and, unless it passed, its report for people. */
    this.text = text;
  }

  assertPassed() {
    if (!this.passed) throw new AssertionError({ message: this.text });
  }
}

/**
 * Runs a drill, on an emulator of its own.
 * @param {string} name A built-in drill, `all`, or a file.
 * @param {string[]} [command] The consumer's program and arguments.
 * @param {string[]} [flags] Those of `hubsim drill run`.
 */
async function drill(name, command = [], flags = []) {
  if (!Array.isArray(command) || !Array.isArray(flags)) throw new TypeError("give the command and the flags as arrays of words");
  const shared = { HUBSIM_ADMIN: undefined, HUBSIM_NAMESPACE: undefined };
  const running = new Process(["drill", "run", name, ...flags, "--", ...command], shared);
  const status = await running.ended;
  if (!running.output) throw new HubsimError(`the drill could not be run (status ${status}): ${running.log}`);
  return new DrillReport(JSON.parse(running.output), running.log);
}

module.exports = { DrillReport, drill };
