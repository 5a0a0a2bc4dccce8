#![no_main]
hubsim_fuzz::target!(client::CONNECTION_STRINGS, emulator::LOCATIONS, emulator::KAFKA_LOGINS);
