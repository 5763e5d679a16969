/* Draws with two fragment shaders at 3:1. usage: hot CPU_SECONDS */
#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/gl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static GLuint compile(const char *constant) {
    char text[200];
    const char *source = text;
    snprintf(text, sizeof text,
             "void main() { float x = gl_FragCoord.x;"
             " for (int i = 0; i < 100; i++) x = sin(x) + %s; gl_FragColor = vec4(x); }",
             constant);
    GLuint shader = glCreateShader(GL_FRAGMENT_SHADER), program = glCreateProgram();
    glShaderSource(shader, 1, &source, NULL);
    glCompileShader(shader);
    glAttachShader(program, shader);
    glLinkProgram(program);
    return program;
}

static void draw(GLuint program, int times) {
    glUseProgram(program);
    while (times--) {
        glRectf(-1, -1, 1, 1);
        glFinish();
    }
}

__attribute__((noipa)) void driver(double seconds) {
    GLuint hot_a = compile("0.1"), hot_b = compile("0.2");
    for (clock_t end = clock() + (clock_t)(seconds * CLOCKS_PER_SEC); clock() < end;) {
        draw(hot_a, 3);
        draw(hot_b, 1);
    }
}

int main(int count, char **arguments) {
    const EGLint wanted[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_NONE};
    const EGLint size[] = {EGL_WIDTH, 128, EGL_HEIGHT, 128, EGL_NONE};
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
    EGLConfig config;
    EGLint found;
    if (!eglInitialize(display, NULL, NULL) || !eglBindAPI(EGL_OPENGL_API) ||
        !eglChooseConfig(display, wanted, &config, 1, &found) || !found)
        return 1;
    EGLSurface surface = eglCreatePbufferSurface(display, config, size);
    if (!eglMakeCurrent(display, surface, surface, eglCreateContext(display, config, NULL, NULL)))
        return 2;
    printf("START %d\n", getpid());
    fflush(stdout);
    driver(count > 1 ? atof(arguments[1]) : 2);
    return 0;
}
