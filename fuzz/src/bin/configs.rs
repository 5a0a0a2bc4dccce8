#![no_main]
hubsim_fuzz::target!(emulator::CONFIG, scenarios::DRILLS, scenarios::PROFILES);
