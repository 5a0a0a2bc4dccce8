//! Drills, profiles and the checkpoint doctor: what hubsim does to an application, and its verdicts.
