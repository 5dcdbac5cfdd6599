//! Stands in for the program by which Visual Studio is found.

fn main() {
    if let Ok(path) = std::env::var("TEST_VISUAL_STUDIO") {
        println!("installationName: VisualStudio/17.14.0\ninstallationVersion: 17.14.0.0\ninstallationPath: {path}");
    }
}
