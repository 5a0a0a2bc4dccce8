from azure.eventhub import EventData, EventHubProducerClient


def test_orders(namespace):
    namespace.create_hub("orders", partitions=4)
    text = namespace.connection_string
    with EventHubProducerClient.from_connection_string(text, eventhub_name="orders") as producer:
        producer.send_event(EventData("hello"))
    assert namespace.wait_for_events("orders", 1)[0].text == "hello"
