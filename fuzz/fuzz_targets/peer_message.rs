#![no_main]

leat_fuzz::program!(leat::fuzz::PEER_MESSAGE);
