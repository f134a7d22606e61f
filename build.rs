//! Links the executable at a fixed address. If it is position-independent, it has 200,000 relocations, which slow
//! every start and take 8 MB of memory. Libraries, heap and stack still get random addresses.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
