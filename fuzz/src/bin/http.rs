#![no_main]
hubsim_fuzz::target!(emulator::HTTP_REQUESTS);
