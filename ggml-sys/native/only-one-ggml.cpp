// Two ggml in one program share their symbol names, and a linker would silently mix them. Make it fail instead.
//
// The build renames one function of our ggml.c. Asking for both names then pulls in each copy's ggml.c, and the
// linker reports their duplicate symbols. With one copy the old name stays undefined, which is no error, as
// nothing calls it.
asm(".globl ggml_print_objects\n"
    ".globl ggml_turns_print_objects");
