//! The text of a PDF.

/// Pages are set apart by an empty line. It may take long, so call it off the runtime's thread.
pub fn text(bytes: &[u8]) -> Result<String, String> {
    let pages = pdf_extract::extract_text_from_mem_by_pages(bytes)
        .map_err(|error| format!("it cannot be read as a PDF: {error}"))?;
    match pages.iter().map(|page| page.trim()).collect::<Vec<_>>().join("\n\n") {
        text if text.trim().is_empty() => {
            Err("it holds no text, as is so with a scan; `extract: vision` shows it to the model".into())
        }
        text => Ok(text),
    }
}
