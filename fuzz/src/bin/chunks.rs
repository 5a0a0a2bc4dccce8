#![no_main]
hubsim_fuzz::target!(emulator::CHUNKS);
