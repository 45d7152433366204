#![no_main]

leat_fuzz::program!(leat::fuzz::NATIVE_FRAME);
