import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.util.ArrayList;
import java.util.List;

/** Uses the server at a JDBC URL as a BI tool would, and prints what test_flight_sql.py expects. */
public class Client {
  public static void main(String[] arguments) throws Exception {
    try (Connection connection = DriverManager.getConnection(arguments[0], "me", arguments[1]);
        Statement statement = connection.createStatement()) {
      statement.execute("CREATE SCHEMA shop");
      statement.execute("USE shop");
      statement.execute("CREATE TABLE t (id INT NOT NULL, name STRING, price DECIMAL(5, 2))");
      System.out.println(statement.executeUpdate("INSERT INTO t VALUES (1, 'é', 1.5), (2, '', 2)"));

      try (PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?, ?, ?)")) {
        for (int id = 3; id <= 4; id++) {
          insert.setInt(1, id);
          insert.setString(2, "'; --");
          insert.setBigDecimal(3, new BigDecimal("9.99"));
          insert.addBatch();
        }
        insert.executeBatch();
      }
      try (PreparedStatement delete = connection.prepareStatement("DELETE FROM t WHERE id = ?")) {
        delete.setInt(1, 2);
        System.out.println(delete.executeUpdate());
      }
      try (PreparedStatement select =
          connection.prepareStatement("SELECT * FROM t WHERE id < ? ORDER BY id")) {
        select.setInt(1, 4);
        print(select.executeQuery(), "id", "name", "price");
      }
      print(statement.executeQuery("DESCRIBE HISTORY t LIMIT 1"), "version", "operation");
      System.out.println(statement.executeQuery("SELECT price FROM t").getMetaData().getScale(1));
      try (PreparedStatement times =
          connection.prepareStatement("SELECT string(timestamp(?)) a, string(?::timestamp_ntz) b")) {
        times.setTimestamp(1, Timestamp.valueOf("2021-01-02 03:04:05.678"));
        times.setTimestamp(2, Timestamp.valueOf("1960-01-02 03:04:05"));
        print(times.executeQuery(), "a", "b");
      }

      DatabaseMetaData catalog = connection.getMetaData();
      for (Method fact : DatabaseMetaData.class.getMethods()) {
        if (fact.getParameterCount() == 0 && fact.getReturnType().isPrimitive()) {
          fact.invoke(catalog);
        }
      }
      System.out.println(catalog.supportsFullOuterJoins() + " " + catalog.getMaxStatementLength());
      System.out.println(catalog.getDatabaseProductName() + catalog.getIdentifierQuoteString());
      print(catalog.getCatalogs(), "TABLE_CAT");
      print(catalog.getSchemas("main", "Sh%"), "TABLE_SCHEM");
      print(catalog.getTables(null, null, "%", null), "TABLE_NAME", "TABLE_TYPE");
      print(catalog.getColumns("main", "shop", "t", null), "COLUMN_NAME", "TYPE_NAME", "NULLABLE");
      print(catalog.getPrimaryKeys("main", "shop", "t"), "COLUMN_NAME");
      try {
        statement.executeQuery("SELECT * FROM missing");
      } catch (SQLException error) {
        System.out.println(error.getMessage().contains("TABLE_OR_VIEW_NOT_FOUND"));
      }
    }
  }

  private static void print(ResultSet rows, String... columns) throws SQLException {
    List<String> values = new ArrayList<>();
    while (rows.next()) {
      for (String column : columns) {
        values.add(rows.getString(column));
      }
    }
    rows.close();
    System.out.println(values);
  }
}
