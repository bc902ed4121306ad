//! The integration tests, as one executable so that a GPU runner needs only one.
//!
//! CONTRIBUTING.md lists the variables that choose the device, the command and the models.

mod batching;
mod catalog;
mod chat;
mod checkpoints;
mod command;
mod contention;
mod cuda;
mod estimates;
mod faults;
mod graph;
mod growth;
mod listening;
mod llama;
mod offload;
mod out_of_memory;
mod property;
mod pull;
mod ram;
mod raw_calls;
mod real;
mod release;
mod replies;
mod sampling;
mod schemas;
mod server;
mod session;
mod sharing;
mod short_ram;
mod support;
mod talk;
mod threads;
mod tools;
mod turns;
mod upstream;
