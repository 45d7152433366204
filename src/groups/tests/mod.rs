//! Tests of the state machine, on a clock that is moved by hand.

mod assignors;
mod churn;
mod crowds;
mod script;
mod world;
