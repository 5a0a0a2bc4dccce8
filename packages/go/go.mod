module hubsim

go 1.24.0
