fn main() {
    // The migrations are embedded, and cargo can't see that by itself.
    println!("cargo:rerun-if-changed=migrations");
}
