"""Draws a triangle through EGL, with no display, and reads two pixels back."""

from ctypes import CDLL, CFUNCTYPE, byref, c_char_p, c_float, c_int, c_ubyte, c_void_p

egl, gl = CDLL("libEGL.so.1"), CDLL("libGLESv2.so.2")
for name in ["eglGetProcAddress", "eglCreatePbufferSurface", "eglCreateContext"]:
    getattr(egl, name).restype = c_void_p
gl.glGetString.restype = c_char_p

PLATFORM_DEVICE, NONE, WIDTH, HEIGHT, CLIENT_VERSION = 0x313F, 0x3038, 0x3057, 0x3056, 0x3098
SURFACE_TYPE, PBUFFER, RENDERABLE_TYPE, ES2, RED_SIZE = 0x3033, 1, 0x3040, 4, 0x3024
VERTEX_SHADER, FRAGMENT_SHADER, FLOAT, TRIANGLES = 0x8B31, 0x8B30, 0x1406, 4
COLOR_BUFFER, RGBA, UNSIGNED_BYTE, RENDERER = 0x4000, 0x1908, 0x1401, 0x1F01


def extension(name, *signature):
    return CFUNCTYPE(*signature)(egl.eglGetProcAddress(name.encode()))


def attributes(*values):
    return (c_int * (len(values) + 1))(*values, NONE)


device, config, count = c_void_p(), c_void_p(), c_int()
extension("eglQueryDevicesEXT", c_int, c_int, c_void_p, c_void_p)(1, byref(device), byref(count))
get_display = extension("eglGetPlatformDisplayEXT", c_void_p, c_int, c_void_p, c_void_p)
display = c_void_p(get_display(PLATFORM_DEVICE, device, None))
assert egl.eglInitialize(display, None, None)
wanted = attributes(SURFACE_TYPE, PBUFFER, RENDERABLE_TYPE, ES2, RED_SIZE, 8)
assert egl.eglChooseConfig(display, wanted, byref(config), 1, byref(count))
surface = c_void_p(egl.eglCreatePbufferSurface(display, config, attributes(WIDTH, 64, HEIGHT, 64)))
context = c_void_p(egl.eglCreateContext(display, config, None, attributes(CLIENT_VERSION, 2)))
assert egl.eglMakeCurrent(display, surface, surface, context)

program = gl.glCreateProgram()
for kind, source in [
    (VERTEX_SHADER, b"attribute vec4 corner; void main() { gl_Position = corner; }"),
    (FRAGMENT_SHADER, b"void main() { gl_FragColor = vec4(1.0, 0.502, 0.0, 1.0); }"),
]:
    shader = gl.glCreateShader(kind)
    gl.glShaderSource(shader, 1, byref(c_char_p(source)), None)
    gl.glCompileShader(shader)
    gl.glAttachShader(program, shader)
gl.glLinkProgram(program)
gl.glUseProgram(program)
corners = (c_float * 6)(-1, -1, 1, -1, -1, 1)
gl.glVertexAttribPointer(0, 2, FLOAT, 0, 0, corners)
gl.glEnableVertexAttribArray(0)
gl.glClear(COLOR_BUFFER)
gl.glDrawArrays(TRIANGLES, 0, 3)


def pixel(position):
    colour = (c_ubyte * 4)()
    gl.glReadPixels(position, position, 1, 1, RGBA, UNSIGNED_BYTE, colour)
    return ",".join(map(str, colour[:3]))


print(gl.glGetString(RENDERER).decode(), "inside", pixel(8), "outside", pixel(56))
