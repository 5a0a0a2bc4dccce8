// An ordinary application on KafkaJS. application.py describes its commands.

import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;
const topic = process.env.EVENTHUB_NAME;
const kafka = new Kafka({
  brokers: [process.env.KAFKA_BOOTSTRAP_SERVERS],
  sasl: {
    mechanism: "plain",
    username: "$ConnectionString",
    password: process.env.EVENTHUB_CONNECTION_STRING,
  },
  logLevel: logLevel.ERROR,
});
const createPartitioner = Partitioners.DefaultPartitioner;

async function produce(values) {
  const producer = kafka.producer({ createPartitioner });
  await producer.connect();
  const messages = [0, 1, 2, 3].flatMap((partition) => values.map((value) => ({ partition, value })));
  await producer.send({ topic, messages, compression: CompressionTypes.GZIP });
  await producer.disconnect();
}

async function transact(values) {
  const producer = kafka.producer({ createPartitioner, transactionalId: "application", idempotent: true });
  await producer.connect();
  for (const value of values) {
    const transaction = await producer.transaction();
    await transaction.send({ topic, messages: [{ partition: 0, value }] });
    await (value.startsWith("abort") ? transaction.abort() : transaction.commit());
  }
  await producer.disconnect();
}

async function consume() {
  const groupId = process.env.EVENTHUB_CONSUMER_GROUP;
  const consumer = kafka.consumer({ groupId, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    console.log("assigned", String(payload.memberAssignment[topic]?.length ?? 0));
  });
  process.once("SIGTERM", () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => console.log(`got ${partition} ${message.value}`),
  });
}

const [command, ...values] = process.argv.slice(2);
await { produce, transact, consume }[command](values);
