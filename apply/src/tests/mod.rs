//! The rules of each part, case by case. The simulator tests them together.

mod fixtures;
mod fold;
mod footprint;
mod inbox;
mod scheduler;
