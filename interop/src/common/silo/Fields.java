package silo;

import com.google.gson.Gson;
import com.google.gson.JsonPrimitive;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;

/** Reaches the parts of RocketMQ that have no setting or method. */
final class Fields {
    private Fields() {}

    static Object get(Object owner, String name) throws ReflectiveOperationException {
        return find(owner, name).get(owner);
    }

    static void set(Object owner, String name, Object value) throws ReflectiveOperationException {
        find(owner, name).set(owner, value);
    }

    /** Sets a field from text. Unlike RocketMQ's own loader it refuses an unknown name. */
    static void parse(Object owner, String name, String text) throws ReflectiveOperationException {
        Field field = find(owner, name);
        field.set(owner, new Gson().fromJson(new JsonPrimitive(text), field.getType()));
    }

    /** Moves the replication listener, which has not bound yet, from every interface to loopback. */
    static void listenOnLoopback(Object haService, int port) throws ReflectiveOperationException {
        set(get(haService, "acceptSocketService"), "socketAddressListen", new InetSocketAddress("127.0.0.1", port));
    }

    /** Runs one pass of a background service now. */
    static void runService(Object owner, String name) throws ReflectiveOperationException {
        Object service = get(owner, name);
        var run = service.getClass().getMethod("run");
        run.setAccessible(true);
        run.invoke(service);
    }

    private static Field find(Object owner, String name) throws NoSuchFieldException {
        for (Class<?> type = owner.getClass(); type != null; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                if (field.getName().equals(name)) {
                    field.setAccessible(true);
                    return field;
                }
            }
        }
        throw new NoSuchFieldException(owner.getClass().getSimpleName() + " has no field " + name);
    }
}
