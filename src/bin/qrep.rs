fn main() -> std::process::ExitCode {
    qrep_ops::main()
}
