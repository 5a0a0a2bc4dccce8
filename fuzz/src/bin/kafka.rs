#![no_main]
hubsim_fuzz::target!(emulator::KAFKA_REQUESTS, emulator::KAFKA_BATCHES);
