//! One kernel, offered both ways: linked in, and as PTX for a driver library to load.

pub mod ptx {
    include!(concat!(env!("OUT_DIR"), "/modules.rs"));
}

unsafe extern "C" {
    #[link_name = "scale"]
    fn scale_on_device(values: *mut f32, count: i32, factor: f32) -> i32;
}

/// Multiplies on the GPU. The error is a `cudaError_t`.
pub fn scale(values: &mut [f32], factor: f32) -> Result<(), i32> {
    for part in values.chunks_mut(1 << 28) {
        // SAFETY: the pointer and the count are one slice's.
        match unsafe { scale_on_device(part.as_mut_ptr(), part.len() as i32, factor) } {
            0 => {}
            status => return Err(status),
        }
    }
    Ok(())
}
