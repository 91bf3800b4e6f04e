fn main() -> std::process::ExitCode {
    qrep_asnclp::main()
}
