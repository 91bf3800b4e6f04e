fn main() -> std::process::ExitCode {
    qrep_apply::main()
}
