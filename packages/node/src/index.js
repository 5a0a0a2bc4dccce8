// CommonJS, so that every test runner can load it, by `import` or by `require`.

const { HubsimError, binary } = require("./binary.js");
const { DrillReport, drill } = require("./drill.js");
const { Emulator, Event, Namespace } = require("./emulator.js");

module.exports = { DrillReport, Emulator, Event, HubsimError, Namespace, binary, drill };
