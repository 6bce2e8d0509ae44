import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TSetIpAddressProcessor;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TSaslServerTransport;
import org.apache.thrift.transport.TServerSocket;
import org.apache.thrift.transport.TTransportFactory;

/**
 * Hive's metastore on two loopback ports, of which the second wants SASL, with settings as NAME=VALUE after them. Hive's
 * own main method would listen on every interface.
 */
public class Metastore {
  public static void main(String[] arguments) throws Exception {
    HiveConf conf = new HiveConf();
    for (int i = 2; i < arguments.length; i++) {
      String[] setting = arguments[i].split("=", 2);
      conf.set(setting[0], setting[1]);
    }
    // The tables of locks, which are not made on demand as the others are.
    TxnDbUtil.prepDb(conf);
    IHMSHandler handler =
        RetryingHMSHandler.getProxy(conf, new HiveMetaStore.HMSHandler("metastore", conf, false), false);
    TThreadPoolServer sasl = server(handler, arguments[1], new TSaslServerTransport.Factory());
    new Thread(sasl::serve).start();
    server(handler, arguments[0], new TTransportFactory()).serve();
  }

  static TThreadPoolServer server(IHMSHandler handler, String port, TTransportFactory transport) throws Exception {
    TServerSocket socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(port)));
    TThreadPoolServer.Args server = new TThreadPoolServer.Args(socket);
    server.processor(new TSetIpAddressProcessor<IHMSHandler>(handler));
    server.protocolFactory(new TBinaryProtocol.Factory());
    server.transportFactory(transport);
    return new TThreadPoolServer(server);
  }
}
