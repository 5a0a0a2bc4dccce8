#![no_main]
hubsim_fuzz::target!(emulator::FILTERS, emulator::ADDRESSES);
