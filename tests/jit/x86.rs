//! Generates machine code. Every function keeps a frame pointer.

const PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5]; // push rbp; mov rbp, rsp
const EPILOGUE: [u8; 2] = [0x5d, 0xc3]; // pop rbp; ret
const TRAP: u8 = 0xcc;

/// Appends a jump or call to `target`, an offset from the start of `code`.
fn branch(code: &mut Vec<u8>, opcode: u8, target: i32) {
    let next = code.len() as i32 + 5;
    code.push(opcode);
    code.extend((target - next).to_le_bytes());
}

/// A function of `size` bytes, at least 32, whose loop lies in its middle and turns `rdi` times.
pub(crate) fn spinner(size: usize) -> Vec<u8> {
    let mut code = PROLOGUE.to_vec();
    branch(&mut code, 0xe9, (size / 2) as i32);
    code.resize(size / 2, TRAP);
    // The multiplications depend on each other, so a turn takes the same time wherever it lies.
    code.extend([0x48, 0x0f, 0xaf, 0xc0]); // imul rax, rax
    code.extend([0x48, 0xff, 0xcf]); // dec rdi
    code.extend([0x75, 0xf7]); // jnz back
    code.extend(EPILOGUE);
    code.resize(size, TRAP);
    code
}

/// A function that calls spinners, each given as (offset from this function, turns).
pub(crate) fn driver(calls: &[(i32, u32)]) -> Vec<u8> {
    let mut code = PROLOGUE.to_vec();
    for &(target, turns) in calls {
        code.push(0xbf); // mov edi, turns
        code.extend(turns.to_le_bytes());
        branch(&mut code, 0xe8, target);
    }
    code.extend(EPILOGUE);
    code
}
