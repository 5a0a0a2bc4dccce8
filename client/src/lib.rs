//! An Azure Event Hubs client.
