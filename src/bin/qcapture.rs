fn main() -> std::process::ExitCode {
    qrep_capture::main()
}
