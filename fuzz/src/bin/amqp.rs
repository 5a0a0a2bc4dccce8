#![no_main]
hubsim_fuzz::target!(emulator::AMQP_FRAMES, emulator::AMQP_MESSAGES, client::AMQP);
