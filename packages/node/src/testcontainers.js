// hubsim's image under Testcontainers. It needs the package `testcontainers`.

const { AbstractStartedContainer, GenericContainer, Wait } = require("testcontainers");
const { Emulator } = require("./emulator.js");

// It answers every protocol.
const PORT = 5672;

class StartedHubsimContainer extends AbstractStartedContainer {
  /**
   * Its connection strings and Kafka settings have the mapped port.
   * @param {string} [key] `NAME=KEY`, if it has keys.
   */
  emulator(key) {
    return Emulator.join(`${this.getHost()}:${this.getMappedPort(PORT)}`, key);
  }
}

class HubsimContainer extends GenericContainer {
  constructor(image = "hubsim") {
    super(image);
    this.withExposedPorts(PORT).withWaitStrategy(Wait.forLogMessage("Emulator Service is Successfully Up!"));
  }

  /** @override */
  async start() {
    return new StartedHubsimContainer(await super.start());
  }
}

module.exports = { HubsimContainer, StartedHubsimContainer };
